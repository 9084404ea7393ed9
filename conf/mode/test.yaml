name: test
