apiVersion: v2
name: "@NAME@"
description: The controller @NAME@, with its custom resources
version: 0.1.0
kubeVersion: ">= 1.32.0-0"
