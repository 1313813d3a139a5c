"""The HTTP transport: unary RPCs by the Connect protocol, their OpenAPI document, the console."""
