from support.puppets import ann, anyio_backend, open_responses, puppet  # noqa: F401
