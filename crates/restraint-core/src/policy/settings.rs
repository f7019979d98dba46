/// Declares a table of settings once: its fields, their defaults, a setter for each, and serde.
///
/// `=> into` makes a setter convert, so that an optional setting takes a bare value or `None`.
macro_rules! settings {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $(
                $(#[doc = $doc:literal])+
                $(#[format = $format:literal])?
                $(#[shown_as = $mask:literal])?
                $field:ident: $type:ty = $default:expr $(=> $setter:ident)?,
            )+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, PartialEq)]
        #[cfg_attr(
            feature = "serde",
            derive(serde::Serialize, serde::Deserialize),
            serde(default, deny_unknown_fields)
        )]
        #[non_exhaustive]
        pub struct $name {
            $(
                $(#[doc = $doc])+
                $(#[cfg_attr(feature = "serde", serde(with = $format))])?
                pub $field: $type,
            )+
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name))
                    $(.field(stringify!($field), &settings!(@shown self.$field $(, $mask)?)))+
                    .finish()
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)+ }
            }
        }

        impl $name {
            $(
                $(#[doc = $doc])+
                #[must_use]
                pub fn $field(mut self, value: settings!(@argument $type $(, $setter)?)) -> Self {
                    self.$field = value.into();
                    self
                }
            )+
        }
    };
    (@shown $value:expr) => { &$value };
    (@shown $value:expr, $mask:literal) => { $value.as_ref().map(|_| $mask) };
    (@argument $type:ty) => { $type };
    (@argument $type:ty, $converts:ident) => { impl Into<$type> };
}
