number: 80
