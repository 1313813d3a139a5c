"""The `.proto` files of the gRPC API, and the stubs that `make stubs` generates from them."""
