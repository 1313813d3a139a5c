{{/* Short enough to take a suffix within a CronJob's limit of 52 characters. */}}
{{- define "matinee.name" -}}
{{- $name := ternary .Release.Name (printf "%s-matinee" .Release.Name) (contains "matinee" .Release.Name) }}
{{- $name | trunc 43 | trimSuffix "-" }}
{{- end }}

{{- define "matinee.labels" -}}
app.kubernetes.io/name: matinee
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "matinee.serverLabels" -}}
{{ include "matinee.labels" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "matinee.tag" -}}
{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "matinee.models" -}}
{{ .Values.models.url | default "/models" | quote }}
{{- end }}

{{/* Each DNS name of both Services, and those of `http.allowedHosts`, separated by commas. */}}
{{- define "matinee.allowedHosts" -}}
{{- $hosts := .Values.http.allowedHosts }}
{{- range $service := list (include "matinee.name" .) (printf "%s-headless" (include "matinee.name" .)) }}
{{- $name := printf "%s.%s" $service $.Release.Namespace }}
{{- $hosts = concat $hosts (list $service $name (printf "%s.svc" $name) (printf "%s.svc.cluster.local" $name)) }}
{{- end }}
{{- join "," $hosts }}
{{- end }}

{{/* Non-empty if all pods must share a node: for SQLite's locks, or to attach the volume. */}}
{{- define "matinee.singleNode" -}}
{{- $isReadWriteOnce := and .Values.models.claim (eq .Values.models.accessMode "ReadWriteOnce") }}
{{- if or (not .Values.store.secret) $isReadWriteOnce }}true{{ end }}
{{- end }}

{{/* The pod spec fields common to serving and retraining. It ends inside `volumes`. */}}
{{- define "matinee.pod" -}}
# A Service named matinee would otherwise set MATINEE_PORT to a URL.
enableServiceLinks: false
automountServiceAccountToken: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  # Otherwise every start rewrites the permissions of all the files in a volume.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- with .Values.runtimeClassName }}
runtimeClassName: {{ quote . }}
{{- end }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
volumes:
  - name: tmp
    emptyDir: {}
  {{- with .Values.models.claim }}
  - name: models
    persistentVolumeClaim:
      claimName: {{ quote . }}
  {{- end }}
{{- end }}

{{/* The container fields common to serving and retraining. It ends inside `volumeMounts`. */}}
{{- define "matinee.container" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
envFrom: {{ toJson .Values.envFrom }}
env:
  - name: XDG_CACHE_HOME
    value: /tmp/cache
  {{- with .Values.store.secret }}
  - name: MATINEE_STORE
    valueFrom:
      secretKeyRef:
        name: {{ quote . }}
        key: url
  {{- end }}
  {{- range .Values.env }}
  - {{ toJson . }}
  {{- end }}
volumeMounts:
  - name: tmp
    mountPath: /tmp
  {{- if .Values.models.claim }}
  - name: models
    mountPath: /models
  {{- end }}
{{- end }}
