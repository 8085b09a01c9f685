"""What is stored of a chat and who may change it, with the store and bus ports."""
