//! Lets a table of `pyxis.toml` gain keys, although the library's struct for it cannot gain fields.

/// Defines a public struct, and a private one that reads the same keys and some further ones.
///
/// The further keys need no `flatten`, under which an error would lose its line and its list of keys.
macro_rules! table_with_further_keys {
    (
        pub struct $public:ident {
            $($(#[$attribute:meta])* pub $key:ident: $type:ty,)*
        }
        pub(super) struct $table:ident {
            $(pub $further:ident: $further_type:ty,)*
        }
    ) => {
        #[derive(Clone, Debug, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $public {
            $($(#[$attribute])* pub $key: $type,)*
        }

        #[derive(serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub(super) struct $table {
            $($(#[$attribute])* $key: $type,)*
            $(pub $further: $further_type,)*
        }

        impl Default for $table {
            fn default() -> Self {
                let $public { $($key),* } = $public::default();
                Self { $($key,)* $($further: Default::default()),* }
            }
        }

        impl $table {
            pub(super) fn into_public(self) -> $public {
                $public { $($key: self.$key),* }
            }
        }
    };
}

pub(super) use table_with_further_keys;
