//! The cluster's accounts.

/// How many users [`super::Cluster::new_user`] can give out.
const SPARE: u32 = 300;
const FIRST_UID: u32 = 42001;
/// The secondary group of everyone but bob.
const RESEARCH_GID: u32 = 42000;

/// A user, whose own group has the same name and number.
#[derive(Clone, Debug)]
pub(super) struct Account {
    pub name: String,
    pub uid: u32,
}

impl Account {
    pub fn named(name: &str) -> Self {
        let root = Self {
            name: "root".to_owned(),
            uid: 0,
        };
        let found = ordinary()
            .chain([root])
            .find(|account| account.name == name);
        found.unwrap_or_else(|| panic!("the cluster has no user {name}"))
    }

    pub fn home(&self) -> String {
        format!("/home/{}", self.name)
    }
}

fn ordinary() -> impl Iterator<Item = Account> {
    let spare = (1..=SPARE).map(|number| format!("user{number}"));
    let names = ["alice", "bob"].map(String::from).into_iter().chain(spare);
    names
        .zip(FIRST_UID..)
        .map(|(name, uid)| Account { name, uid })
}

/// The system's entries of a passwd or group file, less root's.
fn system_entries(file: &str) -> String {
    let is_system = |line: &&str| {
        let id = line.split(':').nth(2).and_then(|id| id.parse::<u32>().ok());
        matches!(id, Some(1..1000 | 60000..))
    };
    file.lines()
        .filter(is_system)
        .flat_map(|line| [line, "\n"])
        .collect()
}

pub(super) fn passwd(base: &str) -> String {
    let entry = |account: Account| {
        let Account { name, uid } = &account;
        // With an `x`, `su` would want an entry in /etc/shadow, and Slurm runs it for `--export=NONE`.
        format!("{name}:*:{uid}:{uid}:{name}:{}:/bin/bash\n", account.home())
    };
    let ours: String = [Account::named("root")]
        .into_iter()
        .chain(ordinary())
        .map(entry)
        .collect();
    ours + &system_entries(base)
}

pub(super) fn group(base: &str) -> String {
    let own: String = ordinary()
        .map(|Account { name, uid }| format!("{name}:x:{uid}:\n"))
        .collect();
    let members: Vec<_> = ordinary()
        .map(|account| account.name)
        .filter(|name| name != "bob")
        .collect();
    format!(
        "root:x:0:\n{}research:x:{RESEARCH_GID}:{}\n{own}",
        system_entries(base),
        members.join(",")
    )
}
