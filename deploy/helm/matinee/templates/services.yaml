{{- /* The headless Service resolves to every pod, so that a client can balance calls over them. */ -}}
{{- range $headless := list false true }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "matinee.name" $ }}{{ if $headless }}-headless{{ end }}
  labels: {{- include "matinee.serverLabels" $ | nindent 4 }}
spec:
  {{- if $headless }}
  clusterIP: None
  {{- end }}
  selector: {{- include "matinee.serverLabels" $ | nindent 4 }}
  ports:
    - name: grpc
      port: 50051
      targetPort: grpc
    - name: {{ if $.Values.access.tlsSecret }}https{{ else }}http{{ end }}
      port: 8080
      targetPort: http
{{- end }}
