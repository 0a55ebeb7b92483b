# Nodes keep nothing that a job cannot compute again, so they come and go with the load.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nmhost-node
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: nmhost-node}
  template:
    metadata:
      labels: {app: nmhost-node}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: node
          image: nmhost
          args:
            - --sandbox
            - --join=/etc/nmhost/node.toml
            - --state-dir=/var/lib/nmhost/node
            - --listen=0.0.0.0:8041
            - --web=0.0.0.0:8042
            - --advertise=$(POD_IP)
            - --cores=$(CORES)
            # For containers. The rest of the pod's limit is the node's own, and its compiler's.
            - --memory=12g
            - --compile-memory=2g
            - --s3-endpoint=$(S3_ENDPOINT)
            - --log-format=json
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: CORES
              valueFrom: {resourceFieldRef: {resource: requests.cpu}}
            - name: S3_ENDPOINT
              valueFrom: {configMapKeyRef: {name: nmhost, key: S3_ENDPOINT}}
          ports:
            - {name: quic, containerPort: 8041, protocol: UDP}
            - {name: health, containerPort: 8042}
          startupProbe:
            httpGet: {path: /health/live, port: 8042, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health/live, port: 8042, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /health/ready, port: 8042, scheme: HTTPS}
            periodSeconds: 2
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {memory: 16Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/nmhost}
            - {name: tmp, mountPath: /tmp}
            - {name: join, mountPath: /etc/nmhost, readOnly: true}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: join, secret: {secretName: nmhost-node}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: nmhost-node
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: nmhost-node}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
  behavior:
    # What a node held is computed again, so they leave slowly.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
