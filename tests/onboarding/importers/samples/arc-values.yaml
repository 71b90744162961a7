# One scale set.
githubConfigUrl: https://github.com/acme
githubConfigSecret:
  github_app_id: "4711"
  github_app_installation_id: "815"
  github_app_private_key: |
    SECRET-one
runnerScaleSetName: arc-large
runnerGroup: builders
minRunners: 1
maxRunners: 30
containerMode:
  type: dind
proxy:
  https:
    url: http://ci:SECRET-two@proxy.example.org:3128
  noProxy: [example.org]
listenerTemplate:
  spec:
    containers: [{name: listener}]
template:
  spec:
    nodeSelector:
      pool: ci
    containers:
      - name: runner
        image: registry.example.org/ci/runner:7
        command: ["/home/runner/run.sh"]
        resources:
          limits: {cpu: 4, memory: 8Gi}
        env:
          - {name: CI_VERBOSE, value: "true"}
          - {name: DATABASE, value: SECRET-three}
          - name: NPM_TOKEN
            valueFrom:
              secretKeyRef: {name: npm, key: token}
