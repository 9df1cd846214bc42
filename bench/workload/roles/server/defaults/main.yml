account: serving
folder: /opt/serving
mirror: http://127.0.0.1:8001
