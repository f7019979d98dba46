/// Declares a table of settings once: its fields, their defaults, a setter for each, and serde.
///
/// `=> into` makes a setter convert, so that an optional setting takes a bare value or `None`.
/// A field whose format is `format::table` or `format::switch` is a table of its own, which an
/// overlay changes key by key.
macro_rules! settings {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $(
                $(#[doc = $doc:literal])+
                $(#[format = $format:tt])?
                $(#[shown_as = $mask:literal])?
                $field:ident: $type:ty = $default:expr $(=> $setter:ident)?,
            )+
        }
    ) => {
        #[derive(Clone, PartialEq)]
        #[cfg_attr(
            feature = "serde",
            derive(serde::Serialize, serde::Deserialize),
            serde(default, deny_unknown_fields)
        )]
        $(#[$meta])*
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

        impl crate::policy::table::Table for $name {
            #[cfg(feature = "serde")]
            const KEYS: &[&str] = &[$(stringify!($field)),+];

            fn follow(&mut self, before: &Self, after: &Self) {
                $(settings!(@follow self.$field, before.$field, after.$field $(, $format)?);)+
            }

            #[cfg(feature = "serde")]
            fn read_key<'de, A: serde::de::MapAccess<'de>>(
                key: &str,
                map: &mut A,
            ) -> Result<crate::policy::table::Edit<Self>, A::Error> {
                match key {
                    $(stringify!($field) => {
                        let edit = settings!(@read map, $type $(, $format)?);
                        Ok(Box::new(move |table| edit(&mut table.$field)))
                    })+
                    _ => Err(serde::de::Error::unknown_field(key, Self::KEYS)),
                }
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
    (@follow $own:expr, $before:expr, $after:expr, "format::table") => {
        crate::policy::table::Table::follow(&mut $own, &$before, &$after)
    };
    (@follow $own:expr, $before:expr, $after:expr, "format::switch") => {
        crate::policy::table::follow_switch(&mut $own, &$before, &$after)
    };
    (@follow $own:expr, $before:expr, $after:expr $(, $format:tt)?) => {
        crate::policy::table::follow_value(&mut $own, &$before, &$after)
    };
    (@read $map:ident, $type:ty, "format::table") => {
        $map.next_value::<crate::policy::table::Edits<$type>>()?.into_edit()
    };
    (@read $map:ident, $type:ty, "format::switch") => {
        crate::policy::table::read_switch($map)?
    };
    (@read $map:ident, $type:ty $(, $format:tt)?) => {{
        #[derive(serde::Deserialize)]
        #[serde(transparent)]
        struct Written($(#[serde(with = $format)])? $type);
        crate::policy::table::assign($map.next_value::<Written>()?.0)
    }};
    (@shown $value:expr) => { &$value };
    (@shown $value:expr, $mask:literal) => { $value.as_ref().map(|_| $mask) };
    (@argument $type:ty) => { $type };
    (@argument $type:ty, $converts:ident) => { impl Into<$type> };
}
