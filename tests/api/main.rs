//! Names each public path, method, field and variant of the last release, so that the tests do not
//! build if one is lost. Nothing here runs.

#![allow(deprecated, dead_code, unused_imports)]

/// Names a type's methods and constants. A generic method comes with arguments that fix its types.
macro_rules! members {
    ($type:ty: $($name:ident $(::<$generic:ty>)? $(($($argument:expr),*))?)*) => {
        $(let _ = <$type>::$name $(::<$generic>)? $(($($argument),*))?;)*
    };
}

/// Names a struct's public fields. Without `; ..`, a new field is an error, as it is for callers.
macro_rules! fields {
    ($type:ident: $($name:tt),* $(; $rest:tt)?) => {
        let $type { $($name: _,)* $($rest)? } = any();
    };
}

/// Imports an enum's variants, and matches them without a wildcard.
macro_rules! variants {
    ($type:ident: $($name:ident)*) => {{
        use $type::{$($name as _),*};
        let ($($type::$name { .. })|*) = any();
    }};
}

mod release_0_1;

/// Stands for an argument whose type the method fixes.
fn any<T>() -> T {
    unreachable!()
}
