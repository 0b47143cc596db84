apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: widgets.example.com-shard-pause
  labels:
    hearken-operator: widgets.example.com
  annotations:
    hearken-layout: '{"v":1,"shards":1,"namespaces":"*"}'
    hearken-pause: '{"since":"2026-01-05T10:00:00.5Z","by":"laptop","reason":"etcd is moving","later":1}'
    hearken-pause-confirmed: '[{"replica":"old_5f0c3a91d27e8b46","running":2}]'
spec: {}
