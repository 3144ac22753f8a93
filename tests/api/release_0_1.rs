//! What release 0.1.0 made public, with one function for each module.

use crate::any;

fn cli() {
    use spank_pyxis::cli::{Context, main};
    fields!(Context: site, environment);
    members!(Context: store);
}

fn plugin_arguments() {
    use spank_pyxis::plugin::arguments::{Arguments, Scope};
    variants!(Scope: Global Job);
    fields!(Arguments: runtime_path, execute_entrypoint, scope, importer);
    members!(Arguments: of parse(&[""]) supports_sbatch);
}

fn plugin_gres() {
    use spank_pyxis::plugin::gres::allocation;
}

fn plugin_gres_conf() {
    use spank_pyxis::plugin::gres::conf::{Line, Reader};
    members!(Line: get);
    members!(Reader: new read);
}

fn plugin_gres_node() {
    use spank_pyxis::plugin::gres::node::gpus;
}

fn plugin_options() {
    use spank_pyxis::plugin::options::{
        Choice, Choices, Effect, FLAGS, Flag, JobFacts, Options, Pattern, Rank, Setting, Typed,
    };
    fields!(Choice: text, rank, directory, digest);
    members!(Choice: is_inherited);
    members!(Choices: typed(None) passed_by_slurm add_variables over get get_mut iter is_empty
        names_container wants_container has_image_of for_inner_steps drop_single_acts);
    variants!(Rank: InheritedVariable Variable InheritedOption Option);
    fields!(Options: image, mounts, workdir, name, save, env, unshare, mount_home, mount_cwd,
        remap_root, writable, entrypoint, entrypoint_log);
    members!(Options: parse);
    fields!(JobFacts: job, array, node);
    fields!(Pattern: 0);
    members!(Pattern: expand);
    variants!(Effect: Value Turns);
    fields!(Flag: name, setting, effect, help);
    members!(Flag: variable slurm_variables);
    variants!(Setting: Image Mounts Workdir Name Save Env Unshare MountHome MountCwd RemapRoot
        Writable Entrypoint EntrypointLog OnHost);
    members!(Setting: flag is_list);
    fields!(Typed: flag, value);
}

fn devices() {
    use spank_pyxis::devices::{
        Additions, Allocation, Capabilities, Detected, Driver, Gpu, Holder, Host, Request,
        UVM_NODE, Vendor, Visible, additions, is_selection_variable, parse_indexes,
    };
    members!(Allocation: new everything gpus);
    variants!(Holder: Step Job Anyone);
    fields!(Detected: gpu, vendor, model);
    fields!(Gpu: nodes, uuid);
    members!(Gpu: new([""]));
    variants!(Vendor: Nvidia Amd Intel Other);
    members!(Vendor: KNOWN detect);
    members!(Host: at("") this_machine path(any(), "") resolve has(any(), "") read(any(), "")
        names(any(), "") numbered(any(), "", any()) obstacle share_node(any(), ""));
    members!(Capabilities: COMPUTE UTILITY VIDEO GRAPHICS DISPLAY NGX COMPAT32 empty all bits
        from_bits from_bits_truncate from_bits_retain from_name is_empty is_all intersects contains
        insert remove toggle set intersection union difference symmetric_difference complement iter
        iter_names CUDA RENDERING parse of_library);
    fields!(Driver: version, tree, libraries);
    members!(Driver: find add_to);
    members!(Visible: task_environment);
    fields!(Request: allocation, job, container, root, settings);
    fields!(Additions: operations, environment, visible);
}

fn runtime_accounts() {
    use spank_pyxis::runtime::accounts::{Account, home, keep_apt_root};
    fields!(Account: name, home; ..);
    members!(Account: current register);
}

fn runtime_assembly() {
    use spank_pyxis::runtime::assembly::Assembly;
    members!(Assembly: new root undo_earlier_starts apply apply_for_good add_lines switch open);
}

fn runtime_ledger() {
    use spank_pyxis::runtime::ledger::{Entry, Ledger, Stay};
    variants!(Stay: UntilNextStart ForGood);
    members!(Entry: new);
    members!(Ledger: open record originals undo);
}

fn runtime_namespaces() {
    use spank_pyxis::runtime::namespaces::{
        Isolation, Namespaces, create_mount_namespace, enter_user,
    };
    variants!(Isolation: Network Ipc Uts);
    members!(Isolation: create enter);
    fields!(Namespaces: user, mount, isolated);
    members!(Namespaces: of_process enter has_own_network copy_root);
}

fn runtime_node() {
    use spank_pyxis::runtime::node::{Node, Time};
    fields!(Time: seconds, nanoseconds);
    variants!(Node: Absent Directory File Symlink);
    members!(Node: read put put_roughly put_quietly);
}

fn runtime_occupants() {
    use spank_pyxis::runtime::occupants::{kill_all, list, wait_for_exit};
}

fn runtime_plan() {
    use spank_pyxis::runtime::plan::{FileSystem, Mount, Operation, STEP_DIRECTORY, Source};
    variants!(FileSystem: Tmpfs Devpts Mqueue Sysfs);
    members!(FileSystem: name);
    variants!(Operation: Mount Detach Directory Symlink File);
    members!(Operation: from_spec);
    fields!(Mount: source, target, flags, propagation, optional);
    members!(Mount: new(any(), "") bind("", "") mirror("") file_system(any(), "", any()) with
        read_only optional);
    variants!(Source: Host Container New);
}

fn runtime_root() {
    use spank_pyxis::runtime::root::{Last, Place, Root, climbs_out, descriptor_path};
    members!(Root: open("") locate kind(any(), "") is_directory canonicalize(any(), "")
        open_file(any(), "") read(any(), "", any()) list(any(), ""));
    variants!(Last: Follow Keep);
    fields!(Place: directory, directory_path, missing, name, found);
    members!(Place: handle path kind);
}

fn runtime_root_mount() {
    use spank_pyxis::runtime::root_mount::{Overlay, attach, mount_fuse, restrict, set_writable};
    fields!(Overlay: directory, layers, upper, work, volatile);
    members!(Overlay: mount);
}

fn runtime_standard() {
    use spank_pyxis::runtime::standard::{
        SHARED_IN_DEV, cgroups, shared_in_dev, step, system, time_zone,
    };
}

fn runtime_user_namespace() {
    use spank_pyxis::runtime::user_namespace::{Ids, create_for, enter_new};
    fields!(Ids: uid, gid);
    members!(Ids: ROOT current inside);
}

fn store() {
    use spank_pyxis::store::{
        Base, Damage, Edit, FORMAT_VERSION, ImageId, JobKey, Kind, Layer, Lease, Listed, Located,
        Overwrite, Pruned, PullRequest, Reach, SaveTarget, Scratch, Selection, Snapshot, Store,
        Verdict, is_node_sweep_due, keep_in_shared_cache, prune_all_users, prune_site, pull_site,
    };
    variants!(Base: Image File None);
    members!(Base: write read);
    fields!(Pruned: removed, bytes, kept, fits);
    fields!(Lease: lock, directory, layers);
    members!(Lease: snapshot_layers);
    variants!(Kind: Pulled Unpacked Copy Site Shared);
    fields!(Listed: id, kind, names, digest, platform, bytes, last_used);
    members!(Listed: SHORT_ID);
    variants!(Selection: OverLimits UnusedFor Named);
    fields!(JobKey: 0);
    variants!(Located: Stored File);
    members!(Located: digest);
    fields!(PullRequest: source, job, pinned, platform);
    members!(PullRequest: new);
    variants!(Overwrite: Replace Refuse);
    members!(SaveTarget: open into_parts from_parts path check_absent
        publish(any(), any(), |_| any()));
    members!(Scratch: path sync publish(any(), ""));
    variants!(Reach: Node Cluster);
    variants!(Edit: Omit OmitIfEmpty Replace Symlink);
    variants!(Layer: Directory Image);
    fields!(Snapshot: layers, edits);
    members!(Snapshot: of write copy_into);
    fields!(Damage: name, problem, removed; ..);
    fields!(Verdict: checked, damaged);
    members!(Store: gate existing_gate open_stored nearest_form open_base sweep_containers end
        rescue abandon container container_names unnamed_containers sweep find_unpacked unpack
        find_copy copy_file lease list prune prune_shared pull find settled_digest scratch
        copy_layers discard empty_trash verify open path explain_full_disk);
}

fn store_container() {
    use spank_pyxis::store::container::{
        Container, ContainerId, ContainerName, Gate, ImageFile, JobRun, Lower, PREFIX, Record,
        Tenancy, rescue_name, unique_name,
    };
    fields!(Gate: id, container; ..);
    members!(Gate: share is_vacant wait_until_vacant clear renew_work_directory expect_save draft
        commit directory discard);
    fields!(ImageFile: identity, path, is_copy; ..);
    members!(ImageFile: open file read);
    variants!(Lower: Stored File None);
    members!(Lower: base file snapshot_layers);
    members!(ContainerName: new for_slurm belongs_to_job as_str);
    fields!(Record: image, digest, creator);
    fields!(JobRun: job, restarts);
    members!(Container: path files work mount_point ledger temporary_directory note_saved exists
        is_untouched record base sync_records);
    variants!(ContainerId: Named Unnamed);
    members!(ContainerId: fresh label is_named);
}

fn store_location() {
    use spank_pyxis::store::location::{
        for_commands, for_jobs, is_on_network, nearest_existing, provide, provide_directory,
    };
}

fn store_lock() {
    use spank_pyxis::store::lock::{Turn, lock_existing};
    members!(Turn: wait try_take);
}

fn image() {
    use spank_pyxis::image::{
        Digest, Engine, Hasher, ImageConfig, Layer, LocalFormat, Manifest, Origin, Patience,
        Platform, Reference, Source, Verified, forbid_programs, is_outage,
    };
    fields!(ImageConfig: env, entrypoint, cmd, working_dir, labels, volumes);
    members!(Digest: of algorithm hex hasher verify);
    members!(Hasher: sha256 update finish);
    members!(Verified<std::fs::File>: new(any(), any(), any()) get_ref(any()));
    fields!(Layer: digest, size, diff_id);
    fields!(Manifest: digest, config, layers);
    members!(Origin: open current_digest manifest layer);
    members!(Platform: host);
    members!(Reference: parse user registry repository tag digest);
    variants!(Patience: Brief Full);
    variants!(Engine: Docker Podman);
    variants!(LocalFormat: OciLayout OciArchive DockerArchive);
    variants!(Source: Squashfs Registry Local Engine);
    members!(Source: parse check_allowed relative_to is_tag digest default_file_name);
}

fn image_layer() {
    use spank_pyxis::image::layer::{
        Extracted, Form, Member, Notes, Rewound, Stack, extract, extract_tar,
    };
    variants!(Form: Overlay Markers);
    members!(Form: probe);
    variants!(Member: Layer Patch);
    members!(Stack: new push finish);
    fields!(Extracted: notes, checksums);
}

fn image_layer_limits() {
    use spank_pyxis::image::layer::limits::{
        DEPTH, ENTRIES, HEADER_BYTES, LAYERS, NAME_BYTES, PATH_BYTES, REMEMBERED_BYTES,
        UNPACKED_BYTES,
    };
}

fn image_settings_files() {
    use spank_pyxis::image::settings_files::{
        Rc, fill_variables, parse_environment, parse_rc, render,
    };
    fields!(Rc: workdir, entrypoint, command, provenance, is_stock);
}

fn squashfs() {
    use spank_pyxis::squashfs::{
        Body, DirectoryEntry, FileIdentity, Image, Inode, InodeRef, Owner, Server, open_file,
        unpack, unpacked_size,
    };
    members!(FileIdentity: key size check_unchanged);
    fields!(DirectoryEntry: name, inode, end);
    variants!(Body: Directory File Symlink Special);
    fields!(Inode: mode, mtime, number, links, xattrs, body);
    members!(Inode: kind usable_mode is_whiteout);
    members!(Image: file lookup list(any(), any(), any(), |_| any()) open name root inode xattrs);
    fields!(Owner: uid, gid);
    members!(Server: new serve switch);
}

fn channel() {
    use spank_pyxis::channel::{Channel, Fd, memory_file, read_whole};
    members!(Fd: new(any::<std::fs::File>()) into_owned);
    members!(Channel: pair send(any(), &()) receive::<u8>(any()) collect::<u8>(any())
        peek::<u8>(any()) has_message discard_messages receive_descriptors);
}

fn config() {
    use spank_pyxis::config::{SETTINGS_PATH, Settings};
    fields!(Settings: container, devices, registries, save, store);
    members!(Settings: load parse);
}

fn config_container() {
    use spank_pyxis::config::container::{ContainerSettings, RootForm, TmpPlace};
    fields!(ContainerSettings: remap_root, mount_home, mount_cwd, writable, entrypoint,
        slurm_commands, root, tmp, copy_after_seconds, mounts, environment);
    variants!(RootForm: Overlay Copy);
    variants!(TmpPlace: Memory Disk);
}

fn config_devices() {
    use spank_pyxis::config::devices::{DeviceSettings, GpuPolicy};
    fields!(DeviceSettings: gpus, driver_root, cdi_directories, fabrics, nodes);
    variants!(GpuPolicy: Allocated All);
}

fn config_enroot() {
    use spank_pyxis::config::enroot::{DropIn, EnrootSettings, SITE_DIRECTORY, lines, read};
    members!(EnrootSettings: load values switch path user_directory drop_ins);
    variants!(DropIn: Variables Mounts Hooks);
}

fn config_expand() {
    use spank_pyxis::config::expand::expand;
}

fn config_mount() {
    use spank_pyxis::config::mount::{FileSystem, MountSource, MountSpec, unescape};
    fields!(MountSpec: source, target, flags, propagation, options, optional);
    members!(MountSpec: parse parse_fstab relative_to);
    variants!(MountSource: Path New Detach);
}

fn config_registries() {
    use spank_pyxis::config::registries::{
        AbsolutePath, AllowedRegistry, Host, HostSettings, Mirror, ProxyUrl, RegistrySettings,
        Seconds, is_repository_part,
    };
    fields!(RegistrySettings: default, allowed, proxy, no_proxy, connect_timeout, stall_timeout,
        check_timeout, retries, connections, hosts);
    members!(RegistrySettings: check_allowed);
    fields!(HostSettings: ca, plain_http, mirrors);
    members!(Host: as_str without_port is_docker_hub address);
    fields!(Mirror: host, prefix, plain_http);
    fields!(ProxyUrl: 0);
    fields!(AbsolutePath: 0);
    fields!(Seconds: 0);
}

fn config_save() {
    use spank_pyxis::config::save::{BlockSize, Compressor, SaveSettings};
    fields!(SaveSettings: compressor, level, block_size);
    members!(SaveSettings: compressor);
    variants!(Compressor: Gzip Lz4 Lzo Xz Zstd);
    members!(BlockSize: new bytes);
}

fn config_site() {
    use spank_pyxis::config::site::{Site, SitePaths};
    fields!(SitePaths: settings, enroot);
    members!(SitePaths: chosen_by);
    fields!(Site: paths, settings, enroot);
    members!(Site: load);
}

fn config_store() {
    use spank_pyxis::config::store::{DEFAULT_PATH, Space, StoreSettings, days};
    fields!(StoreSettings: path, max_size, min_free, max_idle_days, shared_cache, takeover_seconds);
    members!(StoreSettings: root user_directory takeover max_idle);
    variants!(Space: Bytes Percent);
    members!(Space: bytes_of);
}

fn environment() {
    use spank_pyxis::environment::{Change, Environment, parse_switch};
    members!(Environment: of_process from_entries(None) get(any(), "") text path switch
        contains(any(), "") set(any(), "", "") set_default(any(), "", "") remove(any(), "")
        retain(any(), |_| any()) iter apply changes_to);
    variants!(Change: Set Unset);
    members!(Change: name set("", "") unset(""));
}

fn log() {
    use spank_pyxis::log::{Sink, route_to, to_stderr};
}

fn progress() {
    use spank_pyxis::progress::Progress;
    members!(Progress: expect advance total done);
}

fn progress_display() {
    use spank_pyxis::progress::display::{Style, show};
    variants!(Style: Auto Lines Hidden);
}

fn sys_library() {
    use spank_pyxis::sys::library::{STUB, own_path};
}

fn sys_namespace() {
    use spank_pyxis::sys::namespace::{
        CloneFlags, bring_up_loopback, restrict_mount_tree, setns, unshare,
    };
}

fn sys_process() {
    use spank_pyxis::sys::process::{
        CommandSetup, Credentials, Fork, become_daemon, exit_now, on_exit, parsed_words,
        redirect_descriptor, set_variable,
    };
    fields!(Credentials: uid, gid, groups);
    members!(Credentials: assume);
    members!(Fork: run(any::<fn()>()) pid);
    members!(std::process::Command: afresh outlasting_signals dying_with_parent orphaned as_user
        on_cpus keeping_capabilities in_session);
}

fn sys_seccomp() {
    use spank_pyxis::sys::seccomp::pretend_id_changes;
}

fn sys_writeback() {
    use spank_pyxis::sys::writeback::start_writeback;
}
