"""Each RPC, implemented once for any transport: validate, run on the scheduler, encode."""
