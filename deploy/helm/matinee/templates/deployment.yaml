{{- $singleNode := include "matinee.singleNode" . }}
{{- /* Without a second pod to move to, a long delay would only extend the downtime. */}}
{{- $shutdownDelay := ternary (int .Values.shutdownDelaySeconds) 5 (empty $singleNode) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "matinee.name" . }}
  labels: {{- include "matinee.serverLabels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    {{- if not $singleNode }}
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
    {{- else }}
    # A rolling update would use the SQLite file or the ReadWriteOnce volume from two nodes.
    type: Recreate
    {{- end }}
  selector:
    matchLabels: {{- include "matinee.serverLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "matinee.serverLabels" . | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      terminationGracePeriodSeconds: {{ add $shutdownDelay 40 }}
      {{- if $singleNode }}
      # Joins a running retraining. With no such pod it matches itself, and so allows any node.
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "matinee.labels" . | nindent 18 }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "matinee.serverLabels" . | nindent 14 }}
      {{- include "matinee.pod" . | nindent 6 }}
        {{- with .Values.access.apiKeysSecret }}
        - name: api-keys
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with .Values.access.tlsSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
      containers:
        - name: server
          image: "{{ .Values.image.repository }}:{{ include "matinee.tag" . }}"
          args:
            - serve
            - {{ include "matinee.models" . }}
            - --workers={{ .Values.workers }}
            - --device={{ .Values.device }}
            - --http-port=8080
            - {{ include "matinee.allowedHosts" . | printf "--allowed-hosts=%s" | quote }}
            {{- with .Values.http.allowedOrigins }}
            - {{ join "," . | printf "--allowed-origins=%s" | quote }}
            {{- end }}
            - --health-port=50052
            - --metrics-port=9090
            {{- if .Values.access.apiKeysSecret }}
            - --api-keys=/secrets/api-keys/keys
            {{- end }}
            {{- if .Values.access.tlsSecret }}
            - --tls-cert=/secrets/tls/tls.crt
            - --tls-key=/secrets/tls/tls.key
            {{- end }}
            {{- if .Values.access.clientCertificates }}
            - --client-ca=/secrets/tls/ca.crt
            {{- end }}
            {{- if .Values.access.insecure }}
            - --insecure
            {{- end }}
          ports:
            - name: grpc
              containerPort: 50051
            - name: http
              containerPort: 8080
            - name: health
              containerPort: 50052
            - name: metrics
              containerPort: 9090
          # Probes send neither TLS nor keys, so they get a port of their own.
          startupProbe:
            grpc:
              port: 50052
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            grpc:
              port: 50052
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            grpc:
              port: 50052
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # The pod leaves the Services and DNS caches before it starts to drain.
            preStop:
              sleep:
                seconds: {{ $shutdownDelay }}
          resources: {{ toJson .Values.resources }}
          {{- include "matinee.container" . | nindent 10 }}
            {{- if .Values.access.apiKeysSecret }}
            - name: api-keys
              mountPath: /secrets/api-keys
            {{- end }}
            {{- if .Values.access.tlsSecret }}
            - name: tls
              mountPath: /secrets/tls
            {{- end }}
