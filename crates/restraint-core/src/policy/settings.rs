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
                $field:ident: $type:ty = $default:expr $(=> $setter:ident)?,
            )+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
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
    (@argument $type:ty) => { $type };
    (@argument $type:ty, $converts:ident) => { impl Into<$type> };
}
