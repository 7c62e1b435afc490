# An example fleet; docs/reference/fleet.md is the reference.
# `autoscaler standalone etc/fleet.yaml` runs it as it is. Its driver `local` starts a small web
# server for each node. For real machines, name a driver from your autoscaler.conf.

hosts:
  - &kvm
    name: kvm-01
    zone: az1
    capabilities: {arch: x86_64, nic: {gbps: 25}, flags: [aes, avx2]}
    resources: {vcpus: 16, memory_mb: 65536}
    reserved: {memory_mb: 4096}
    allocation_ratios: {vcpus: 2}
  - {<<: *kvm, name: kvm-02, zone: az2}
  - {<<: *kvm, name: kvm-03, zone: az2}
  # Too slow a network for `web`.
  - {<<: *kvm, name: kvm-04, capabilities: {arch: x86_64, nic: {gbps: 10}}}
  # Reserved below.
  - {<<: *kvm, name: kvm-05}

aggregates:
  - name: lease-42
    availability_zone: blazar_lease-42
    metadata: {"blazar:owner": research}
    hosts: [kvm-05]

clusters:
  - name: web
    project_id: shop
    min_size: 1
    max_size: 10
    profile:
      driver: local
      resources: {vcpus: 2, memory_mb: 4096}
      extra_specs: {"capabilities:nic:gbps": ">= 25"}
    # Alarms that name no cluster, as Aodh's, come here by their own names.
    alarms:
      - {name: web-cpu-high, action: scale_out}
      - {name: web-cpu-low, action: scale_in}
    policies:
      - name: grow
        type: scaling
        properties:
          event: CLUSTER_SCALE_OUT
          adjustment: {type: CHANGE_IN_PERCENTAGE, number: 50, best_effort: true, cooldown: 120}
      - name: shrink
        type: scaling
        properties:
          event: CLUSTER_SCALE_IN
          adjustment: {number: 1, best_effort: true, cooldown: 300}

  - name: batch
    project_id: research
    max_size: 4
    profile:
      driver: local
      resources: {vcpus: 8, memory_mb: 8192}
      hints: {reservation: lease-42}
