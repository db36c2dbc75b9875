# For Argo CD, whose sync waves order the resources of one Application.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../gate, ../serving]
