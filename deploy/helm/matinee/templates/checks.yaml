{{- /* Invalid values are rejected before anything is installed. */ -}}
{{- with .Values }}
  {{- if not .image.repository }}
    {{- fail "set image.repository to the repository that holds the images" }}
  {{- end }}
  {{- if eq (empty .models.url) (empty .models.claim) }}
    {{- fail "set one of models.url and models.claim" }}
  {{- end }}
  {{- if not .store.secret }}
    {{- if or (gt (int .replicas) 1) .autoscaling.enabled }}
      {{- fail "several replicas cannot share SQLite: set store.secret to use PostgreSQL" }}
    {{- end }}
    {{- if .models.url }}
      {{- fail "an object store cannot hold SQLite: set store.secret to use PostgreSQL" }}
    {{- end }}
  {{- end }}
  {{- if not (has .models.accessMode (list "ReadWriteOnce" "ReadWriteMany")) }}
    {{- fail (printf "models.accessMode must be ReadWriteOnce or ReadWriteMany, got %v" .models.accessMode) }}
  {{- end }}
  {{- if and (include "matinee.singleNode" $) (or (gt (int .replicas) 1) .autoscaling.enabled) }}
    {{- fail "several replicas cannot share a ReadWriteOnce claim: use models.url, or a ReadWriteMany claim and set models.accessMode" }}
  {{- end }}
  {{- if not (or .access.apiKeysSecret .access.clientCertificates .access.insecure) }}
    {{- fail "set access.apiKeysSecret or access.clientCertificates, or else access.insecure" }}
  {{- end }}
  {{- if and .access.clientCertificates (not .access.tlsSecret) }}
    {{- fail "access.clientCertificates needs access.tlsSecret" }}
  {{- end }}
  {{- if and .retraining.enabled (not .retraining.dataClaim) }}
    {{- fail "retraining needs retraining.dataClaim" }}
  {{- end }}
{{- end }}
