apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: widgets.example.com-shard-pause
  labels:
    hearken-operator: widgets.example.com
  annotations:
    hearken-layout: '{"v":1,"shards":1,"namespaces":"*"}'
spec: {}
