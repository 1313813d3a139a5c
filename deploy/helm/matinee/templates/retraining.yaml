{{- if .Values.retraining.enabled }}
{{- $tag := .Values.retraining.tag | default (printf "%s-train" (include "matinee.tag" . | trimSuffix "-gpu")) }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "matinee.name" . }}-retrain
  labels: {{- include "matinee.labels" . | nindent 4 }}
spec:
  schedule: {{ quote .Values.retraining.schedule }}
  timeZone: {{ quote .Values.retraining.timeZone }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: {{ int .Values.retraining.deadlineSeconds }}
      # Retries other failures, such as an unreachable database or object store (exit status 75).
      backoffLimit: 4
      podFailurePolicy:
        rules:
          # Invalid input (2) and a rejected promotion (3) are deterministic, so are not retried.
          - action: FailJob
            onExitCodes:
              operator: In
              values: [2, 3]
      template:
        metadata:
          labels:
            {{- include "matinee.labels" . | nindent 12 }}
            app.kubernetes.io/component: retraining
          annotations: {{ toJson .Values.podAnnotations }}
        spec:
          restartPolicy: Never
          {{- if include "matinee.singleNode" . }}
          # SQLite and ReadWriteOnce volumes can be shared only within one node.
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: {{- include "matinee.serverLabels" . | nindent 22 }}
          {{- end }}
          {{- include "matinee.pod" . | nindent 10 }}
            - name: data
              persistentVolumeClaim:
                claimName: {{ quote .Values.retraining.dataClaim }}
                readOnly: true
          # As an init container, so that pruning follows only a successful training.
          initContainers:
            - name: train
              image: "{{ .Values.image.repository }}:{{ $tag }}"
              args:
                - train
                {{- range .Values.retraining.args }}
                - {{ quote . }}
                {{- end }}
                - --out
                - {{ include "matinee.models" . }}
              resources: {{ toJson .Values.retraining.resources }}
              {{- include "matinee.container" . | nindent 14 }}
                - name: data
                  mountPath: /data
          containers:
            - name: prune
              image: "{{ .Values.image.repository }}:{{ $tag }}"
              args:
                - models
                - prune
                - {{ include "matinee.models" . }}
                - --keep={{ .Values.retraining.keep }}
              resources: {{ toJson .Values.retraining.resources }}
              {{- include "matinee.container" . | nindent 14 }}
{{- end }}
