# What sqlite.yaml and postgresql.yaml share. It needs machines.yaml, which has its namespace and
# its account.
apiVersion: v1
kind: Service
metadata:
  name: hostler
  namespace: hostler
spec:
  selector:
    app.kubernetes.io/name: hostler
  ports:
    - {name: http, port: 8470, targetPort: http}
