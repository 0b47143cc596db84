apiVersion: v1
kind: Config
current-context: a
contexts:
- name: a
  context: {cluster: c, user: u, namespace: n}
clusters:
- name: c
  cluster:
    server: https://[::1]:6443/prefix
    proxy-url: socks5://me:p%40ss@localhost:1080
    tls-server-name: localhost
    certificate-authority-data: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJVRENCOXFBREFnRUNBaFJnUnZBcEhuOGFFVS9WS0o0N1ZzUm9mNFc1MVRBS0JnZ3Foa2pPUFFRREFqQU4KTVFzd0NRWURWUVFEREFKallUQWdGdzB5TmpFeU1qa3hOekE1TWpWYUdBOHlNVEkyTVRJd05URTNNRGt5TlZvdwpEVEVMTUFrR0ExVUVBd3dDWTJFd1dUQVRCZ2NxaGtqT1BRSUJCZ2dxaGtqT1BRTUJCd05DQUFRVUEra29JNU5hCkdna0grZ3JvaVl3L0lkdGhvR3BVWUZCSnBQSzFWbUwybWVqcm9LV1JwcWNmZ2xKeE1LODFxY1ZRenM3c1hKeFUKTUs2cXNGeWxwRlAzb3pJd01EQVBCZ05WSFJNQkFmOEVCVEFEQVFIL01CMEdBMVVkRGdRV0JCU3lnbzN1MEVUMApRbmhlaGliNlBmUTQyYlJrZ3pBS0JnZ3Foa2pPUFFRREFnTkpBREJHQWlFQXN2dkRkUm9vSmtjZ0h2RWhmVW5nCmZsZ0dya0Z0aVc4MDAvNmswL2FURWQwQ0lRREVQKzZpTzlST1IrTngzZHpTcmtVb1VSa201NEIxTHVHRVB5YWEKNDJCUUhBPT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQo=
users:
- name: u
  user:
    token: hunter2
    as: me
    as-uid: "1"
    as-groups: [g]
    as-user-extra: {k: [v]}
