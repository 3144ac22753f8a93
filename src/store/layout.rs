//! The names at the top of a store's directory. `docs/store.md` says what each holds.

/// The version changes whenever a release could misread what another one has stored.
pub const FORMAT_VERSION: u32 = 1;

/// The directories of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Area {
    Containers,
    Copies,
    /// This and `Partial` are made when they are first needed.
    FirstUses,
    Images,
    Layers,
    Locations,
    Locks,
    Names,
    Partial,
    Pins,
    Scratch,
    Steps,
    Trash,
}

impl Area {
    /// Those that every store has.
    pub const ALL: [Self; 10] = [
        Self::Containers,
        Self::Copies,
        Self::Images,
        Self::Layers,
        Self::Locks,
        Self::Names,
        Self::Pins,
        Self::Scratch,
        Self::Steps,
        Self::Trash,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Containers => "containers",
            Self::Copies => "copies",
            Self::FirstUses => "first-uses",
            Self::Images => "images",
            Self::Layers => "layers",
            Self::Locations => "locations",
            Self::Locks => "locks",
            Self::Names => "names",
            Self::Partial => "partial",
            Self::Pins => "pins",
            Self::Scratch => "scratch",
            Self::Steps => "steps",
            Self::Trash => "trash",
        }
    }
}

/// A symlink whose target is the format version.
pub(super) const FORMAT_MARKER: &str = "format";
