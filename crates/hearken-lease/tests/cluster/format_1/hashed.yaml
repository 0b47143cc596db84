apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: my-widgets-671ead6a6ebc819a
  labels:
    hearken-operator: my-widgets-671ead6a6ebc819a
  annotations:
    hearken-layout: '{"v":1,"shards":1,"namespaces":"team-100,team-101,team-102,team-103,team-104,team-105,team-106,team-107,team-108,team-109,team-110,team-111,team-112,team-113,team-114,team-115,team-116,team-117,team-118,team-119,team-120,team-121,te#d7e5677448f2546e"}'
spec:
  holderIdentity: old_5f0c3a91d27e8b46
  leaseDurationSeconds: 600
  leaseTransitions: 2
  acquireTime: "2026-01-05T10:00:00.000000Z"
  renewTime: "2026-01-05T10:20:02.000000Z"
