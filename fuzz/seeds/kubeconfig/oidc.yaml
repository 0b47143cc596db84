current-context: &a a
contexts: [{name: *a, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: localhost, insecure-skip-tls-verify: true}}]
users:
- name: u
  user:
    auth-provider:
      name: oidc
      config:
        client-id: x # mine
        id-token: 'old'
        refresh-token:
