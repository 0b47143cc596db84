apiVersion: my-operator.example.com/v1
kind: Greeting
metadata:
  name: hi
spec:
  whom: world
