"""What the service uses of the library, beyond its public names, errors, results and limits.

These modules only re-export. The service may import no other part of the library, so everything that they do
not name can change without it. They are not for users' programs, and may change in any release.
"""
