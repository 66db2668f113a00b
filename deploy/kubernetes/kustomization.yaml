# Three gateways that share their limits through one Redis. Set the image below, put your rules in
# gateway.toml, and then:
#
#   kubectl create secret generic sluicegate \
#     --from-literal=ADMIN_TOKEN="$(openssl rand -hex 32)" \
#     --from-literal=REDIS_PASSWORD="$(openssl rand -hex 32)"
#   kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - gateway.yaml
  - redis.yaml
images:
  # Build it from the Dockerfile, and push it where your cluster can pull it.
  - name: sluicegate
    newName: registry.example.com/sluicegate
    newTag: 0.1.0
# The map's name follows its contents, so a change rolls out, and a bad file stops at the first pod.
configMapGenerator:
  - name: sluicegate
    files:
      - gateway.toml
