//! Image references, registries, credentials, layers and image settings.
