# Install argocd/argocd-cm.yaml first: without it Argo CD does not wait for a benchmark, and the gate holds nothing back.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: llm, namespace: argocd}
spec:
  project: default
  source: {repoURL: "https://git.example.com/team/platform.git", targetRevision: main, path: examples/gitops/upgrade}
  destination: {name: in-cluster, namespace: llm}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    # Never add ApplyOutOfSyncOnly=true: a second sync would skip the failed gate, which is in sync, and upgrade.
    syncOptions: [CreateNamespace=true]
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: nightly, namespace: argocd}
spec:
  project: default
  source: {repoURL: "https://git.example.com/team/platform.git", targetRevision: main, path: examples/gitops/nightly}
  destination: {name: in-cluster, namespace: llm}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
