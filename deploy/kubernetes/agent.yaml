# An example to copy from. kustomization.yaml leaves it out.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: support
  namespace: agents
automountServiceAccountToken: false
---
apiVersion: batch/v1
kind: Job
metadata:
  name: support
  namespace: agents
spec:
  template:
    spec:
      serviceAccountName: support
      restartPolicy: Never
      # The token is read once, so the pod must end before it does.
      activeDeadlineSeconds: 82800
      enableServiceLinks: false
      # A lookup fails at once, where the NetworkPolicy would leave it waiting.
      dnsPolicy: None
      dnsConfig: { nameservers: [127.0.0.1] }
      hostAliases:
        - { ip: 10.96.0.42, hostnames: [viewgate.viewgate.svc] }
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: agent
          image: registry.example/your-agent:1
          command:
            - sh
            - -ec
            - |
              proxy="https://agent:$(cat /var/run/viewgate/token)@viewgate.viewgate.svc:8644"
              export HTTPS_PROXY="$proxy" https_proxy="$proxy" HTTP_PROXY="$proxy" http_proxy="$proxy"
              exec "$@"
            - sh
          args: [curl, --fail-with-body, "https://api.github.com/repos/rust-lang/rust"]
          # For clients that bring roots of their own.
          env:
            - { name: SSL_CERT_FILE, value: &roots /etc/ssl/certs/ca-certificates.crt }
            - { name: REQUESTS_CA_BUNDLE, value: *roots }
            - { name: NODE_EXTRA_CA_CERTS, value: *roots }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: token, mountPath: /var/run/viewgate, readOnly: true }
            # In place of the system's, since curl takes its roots for a proxy from no variable.
            - { name: roots, mountPath: /etc/ssl/certs, readOnly: true }
      volumes:
        - name: token
          projected:
            sources:
              # The API server takes no token with this audience.
              - serviceAccountToken: { path: token, audience: viewgate, expirationSeconds: 86400 }
        - { name: roots, configMap: { name: viewgate-roots } }
