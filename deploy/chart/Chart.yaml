apiVersion: v2
name: hostler
description: One autoscaler for self-hosted CI runners.
version: 0.1.0
appVersion: 0.1.0
