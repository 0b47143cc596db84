apiVersion: v1
kind: ConfigMap
metadata:
  name: wanted
  namespace: $NAMESPACE
  labels:
    lab.example.com/hearken-owner: $UID
  annotations:
    lab.example.com/hearken-handler: parts
    lab.example.com/hearken-child: '{"format":1,"owner":"Widget.lab.example.com/$NAMESPACE/a","child":"ConfigMap/$NAMESPACE/wanted","set":"app","hash":"$HASH"}'
  ownerReferences:
    - { apiVersion: lab.example.com/v1, kind: Widget, name: a, uid: $UID, controller: true, blockOwnerDeletion: true }
data:
  key: ours
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: surplus
  namespace: $NAMESPACE
  labels:
    lab.example.com/hearken-owner: $UID
  annotations:
    lab.example.com/hearken-handler: parts
    lab.example.com/hearken-child: '{"format":1,"owner":"Widget.lab.example.com/$NAMESPACE/a","child":"ConfigMap/$NAMESPACE/surplus","set":"app","hash":"00112233445566778899aabbccddeeff"}'
  ownerReferences:
    - { apiVersion: lab.example.com/v1, kind: Widget, name: a, uid: $UID, controller: true, blockOwnerDeletion: true }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: unreached
  namespace: $NAMESPACE
  labels:
    lab.example.com/hearken-owner: $UID
  annotations:
    lab.example.com/hearken-handler: parts
    lab.example.com/hearken-child: '{"format":1,"owner":"Widget.lab.example.com/$NAMESPACE/a","child":"ConfigMap/$NAMESPACE/unreached","set":"later","hash":"00112233445566778899aabbccddeeff"}'
  ownerReferences:
    - { apiVersion: lab.example.com/v1, kind: Widget, name: a, uid: $UID, controller: true, blockOwnerDeletion: true }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: copy
  namespace: $ELSEWHERE
  labels:
    lab.example.com/hearken-owner: $UID
  annotations:
    lab.example.com/hearken-handler: parts
    lab.example.com/hearken-child: '{"format":1,"owner":"Widget.lab.example.com/$NAMESPACE/a","child":"ConfigMap/$ELSEWHERE/copy","set":"app","hash":"00112233445566778899aabbccddeeff"}'
---
apiVersion: v1
kind: Secret
metadata:
  name: login
  namespace: $NAMESPACE
  labels:
    lab.example.com/hearken-owner: $UID
  annotations:
    lab.example.com/hearken-handler: parts
    lab.example.com/hearken-child: '{"format":1,"owner":"Widget.lab.example.com/$NAMESPACE/a","child":"Secret/$NAMESPACE/login","set":"login"}'
  ownerReferences:
    - { apiVersion: lab.example.com/v1, kind: Widget, name: a, uid: $UID, controller: true, blockOwnerDeletion: true }
data:
  password: b2xk
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dropped
  namespace: $NAMESPACE
  labels:
    lab.example.com/hearken-owner: $UID
  annotations:
    lab.example.com/hearken-handler: parts
    lab.example.com/hearken-child: '{"format":1,"owner":"Widget.lab.example.com/$NAMESPACE/a","child":"ServiceAccount/$NAMESPACE/dropped","set":"app","hash":"00112233445566778899aabbccddeeff"}'
  ownerReferences:
    - { apiVersion: lab.example.com/v1, kind: Widget, name: a, uid: $UID, controller: true, blockOwnerDeletion: true }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kept
  namespace: $NAMESPACE
  labels:
    lab.example.com/hearken-owner: $UID
  annotations:
    lab.example.com/hearken-handler: parts
    lab.example.com/hearken-child: '{"format":1,"owner":"Widget.lab.example.com/$NAMESPACE/a","child":"ServiceAccount/$NAMESPACE/kept","set":"data","hash":"00112233445566778899aabbccddeeff","kept":true}'
