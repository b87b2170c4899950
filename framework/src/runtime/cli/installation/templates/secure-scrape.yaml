scheme: https
bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
tlsConfig:
  serverName: @HOST@
  ca:
    secret:
      name: @SECRET@
      key: ca.crt
