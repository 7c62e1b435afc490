# One node more or fewer for each alarm. Compare it with tracking.yaml; docs/how-to/simulate.md says how.

hosts:
  - &kvm {name: kvm-01, zone: az1, resources: {vcpus: 16}}
  - {<<: *kvm, name: kvm-02}
  - {<<: *kvm, name: kvm-03, zone: az2}
  - {<<: *kvm, name: kvm-04, zone: az2}

clusters:
  - name: web
    min_size: 2
    max_size: 20
    profile: {driver: noop, resources: {vcpus: 2}}
    policies:
      - name: grow
        type: scaling
        properties: {event: scale_out, adjustment: {number: 1, cooldown: 600}}
      - name: shrink
        type: scaling
        properties: {event: scale_in, adjustment: {number: 1, cooldown: 900}}
