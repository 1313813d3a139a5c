apiVersion: v2
name: matinee
description: A movie recommender served over gRPC, with scheduled retraining
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.31.0-0"
