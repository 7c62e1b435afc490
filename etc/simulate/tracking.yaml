# Holds each node at 70% busy. Compare it with alarms.yaml; docs/how-to/simulate.md says how.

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
      - name: busy
        type: target_tracking
        properties: {metric: busy, target: 70, stabilization: 900}
