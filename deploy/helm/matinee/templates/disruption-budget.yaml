apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "matinee.name" . }}
  labels: {{- include "matinee.serverLabels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "matinee.serverLabels" . | nindent 6 }}
