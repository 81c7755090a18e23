"""How programs are run on a host: the `Runtime` interface and its kinds."""
