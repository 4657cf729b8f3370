apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - proxy.yaml
  - network.yaml
images:
  - name: viewgate
    newName: registry.example/viewgate
    newTag: 0.1.0
configMapGenerator:
  - name: viewgate-config
    namespace: viewgate
    files:
      - viewgate.toml
  # Your own packs, each a file NAME.toml.
  - name: viewgate-rules
    namespace: viewgate
    files: []
generatorOptions:
  # The replicas take up a change by themselves, so it need not restart them.
  disableNameSuffixHash: true
