//! Who could have written something, and who may see it.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Authors {
    #[default]
    Members,
    Anyone,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Visibility {
    #[default]
    Public,
    Private,
}

/// The default is what changes nothing when a view takes it in: by members, and public.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Labels {
    pub authors: Authors,
    pub visibility: Visibility,
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.visibility.serialize(&mut *f)?;
        f.write_str(" by ")?;
        self.authors.serialize(f)
    }
}

impl Labels {
    /// The labels of something of which nothing is known.
    pub const WORST: Self = Self { authors: Authors::Anyone, visibility: Visibility::Private };

    #[must_use]
    pub fn join(self, other: Self) -> Self {
        Self { authors: self.authors.max(other.authors), visibility: self.visibility.max(other.visibility) }
    }

    /// Whether a stranger's text could now steer private data outwards.
    pub fn is_mixed(self) -> bool {
        self == Self::WORST
    }
}

/// A view's labels in one word, where they are not the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Holding {
    Private,
    /// Text that anyone could have written.
    Untrusted,
    Mixed,
}

impl Holding {
    pub fn of(labels: Labels) -> Option<Self> {
        [Self::Private, Self::Untrusted, Self::Mixed].into_iter().find(|one| Labels::from(*one) == labels)
    }
}

impl From<Holding> for Labels {
    fn from(holding: Holding) -> Self {
        match holding {
            Holding::Private => Self { visibility: Visibility::Private, ..Self::default() },
            Holding::Untrusted => Self { authors: Authors::Anyone, ..Self::default() },
            Holding::Mixed => Self::WORST,
        }
    }
}
