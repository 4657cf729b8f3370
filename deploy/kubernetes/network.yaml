# Every pod in `agents` reaches the proxy and nothing else, and nothing reaches it. That includes the cluster's DNS,
# which would carry any name that an agent makes up to a stranger's server.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-viewgate
  namespace: agents
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: viewgate }
          podSelector:
            matchLabels: { app.kubernetes.io/name: viewgate }
      ports:
        - { protocol: TCP, port: 8644 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: viewgate
  namespace: viewgate
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: viewgate }
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: agents }
      ports:
        - { protocol: TCP, port: 8644 }
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports:
        - { protocol: TCP, port: 9642 }
