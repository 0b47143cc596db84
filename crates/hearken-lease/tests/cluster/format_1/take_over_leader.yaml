apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: widgets.example.com
  labels:
    hearken-operator: widgets.example.com
  annotations:
    hearken-layout: '{"v":1,"shards":1,"namespaces":"lab","takeOver":true}'
spec:
  holderIdentity: old_5f0c3a91d27e8b46
  leaseDurationSeconds: 600
  leaseTransitions: 2
  acquireTime: "2026-01-05T10:00:00.000000Z"
  renewTime: "2026-01-05T10:20:02.000000Z"
