/// The methods through which a layer's policy changes while it runs.
macro_rules! reload_methods {
    () => {
        /// Lays `overlay` over the settings that it was built with, in place of any earlier one,
        /// for every clone and every service or client that it wraps.
        ///
        /// Calls in flight keep their time limits, and still count against the limit. Counts,
        /// circuits, tokens and connections are kept. After an error nothing has changed.
        pub fn reload(
            &self,
            overlay: $crate::policy::Overlay,
        ) -> Result<(), $crate::policy::InvalidPolicy> {
            self.engine.reload::<Self>(overlay)
        }

        /// The settings in force, with any [reload](Self::reload).
        pub fn live_policy(&self) -> $crate::Policy {
            self.engine.current().policy.clone()
        }
    };
}

/// `Debug` for a future or service whose parts need not have it.
macro_rules! opaque_debug {
    ($name:ident<$($parameter:ident),+>) => {
        impl<$($parameter),+> std::fmt::Debug for $name<$($parameter),+> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
