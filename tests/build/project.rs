//! The base images and the context that the tests build from.

use std::sync::Once;

use serde_json::json;
use testbed::{Image, Output, Shell, Tar, fixtures};

use crate::support::{CLUSTER, User};

const PIP: &str = "/usr/share/python-wheels";

/// A user for whom the base images are in the registry.
pub fn builder() -> User {
    static PUSHED: Once = Once::new();
    PUSHED.call_once(|| {
        let uv = Tar::new()
            .executable("uv", "#!/bin/sh\necho uv 0.5\n")
            .executable("uvx", "");
        for (name, mut image) in [
            ("library/busybox", fixtures::busybox()),
            ("nvidia/cuda:12.4.1-runtime", cuda()),
            ("tools/uv:0.5", Image::new().layer(uv.gzip())),
            ("library/python:3.11-slim", python()),
            (
                "nvidia/pytorch:25.01-py3",
                python()
                    .workdir("/workspace")
                    .entrypoint(&["/opt/entry.sh"]),
            ),
        ] {
            // buildah cannot build stages on an image without a history.
            image.config["history"] =
                vec![json!({ "created": "2025-01-01T00:00:00Z" }); image.layers.len()].into();
            CLUSTER.registry().push(name, &image);
        }
    });
    User::new()
}

pub fn cuda() -> Image {
    let directories = [
        "opt",
        "opt/nvidia",
        "usr",
        "usr/local",
        "usr/local/cuda-12.4",
    ]
    .map(String::from);
    let inside = ["bin", "lib64", "samples"].map(|name| format!("usr/local/cuda-12.4/{name}"));
    let tar = directories
        .iter()
        .chain(&inside)
        .fold(Tar::new(), |tar, path| tar.directory(path));
    let tar = (tar.symlink("usr/local/cuda", "cuda-12.4"))
        .executable("opt/nvidia/entrypoint.sh", "#!/bin/sh\nexec \"$@\"\n")
        .executable("usr/local/cuda-12.4/bin/nvcc", "#!/bin/sh\n")
        .file("usr/local/cuda-12.4/lib64/libcudart.so.12", "runtime")
        .symlink("usr/local/cuda-12.4/lib64/libcudart.so", "libcudart.so.12")
        .file("usr/local/cuda-12.4/lib64/libcudart_static.a", "archive")
        .file("usr/local/cuda-12.4/samples/add.cu", "kernel");
    let image = fixtures::busybox()
        .layer(tar.gzip())
        .env("LD_LIBRARY_PATH=/usr/local/nvidia/lib");
    let image = image.setting("Labels", json!({ "vendor": "example" }));
    image.entrypoint(&["/opt/nvidia/entrypoint.sh"])
}

fn wheel(name: &str) -> std::path::PathBuf {
    let wheels = std::fs::read_dir(PIP)
        .expect("python3-pip-whl is installed")
        .flatten();
    let mut paths = wheels.map(|entry| entry.path());
    paths
        .find(|path| {
            path.file_name()
                .unwrap()
                .to_string_lossy()
                .starts_with(name)
        })
        .unwrap()
}

/// Debian with the real pip. A compiled file holds a time, so none is written.
fn python() -> Image {
    let pip = Tar::new()
        .file(
            "usr/local/lib/pip.whl",
            std::fs::read(wheel("pip-")).unwrap(),
        )
        .executable(
            "usr/local/bin/pip",
            "#!/bin/sh\nexec python3 /usr/local/lib/pip.whl/pip \"$@\" --no-compile\n",
        )
        .whiteout("usr/lib/python3.11/EXTERNALLY-MANAGED");
    fixtures::debian()
        .layer(pip.gzip())
        .env("PYTHONDONTWRITEBYTECODE=1")
}

/// Makes the directory `project` and the secret `token` in `directory`.
pub fn write_project(user: &Shell, directory: &str) {
    let setuptools = wheel("setuptools-");
    let script = r#"mkdir -p "$1/project"; cd "$1"; echo hf_s3cretT0ken >token; cd project
        mkdir -p src/model/__pycache__ src/utils configs data/raw scripts wheels vendor checkpoints/best .git
        for file in README.md NOTES.md train.py src/model/{layers.py,__pycache__/layers.pyc} src/utils/io.py .env \
            configs/{base,large,small}.yaml data/{samples,'with space'}.csv data/raw/big.bin .git/HEAD \
            checkpoints/{last.pt,best/model.pt,best/config.json}; do echo "$file" >"$file"; done
        echo setuptools >requirements.txt; cp "$2" wheels; ln -s configs/base.yaml latest.yaml; chmod 640 train.py
        printf '%s\n' .git .env '**/__pycache__' '*.md' '!README.md' data/raw/ checkpoints \
            '!checkpoints/best/*.json' >.dockerignore
        printf '#!/bin/sh\n' >scripts/serve.sh
        cat >scripts/install-conda.sh <<'END'
mkdir -p $3/bin; printf '#!/bin/sh\nshift; CONDA_DEFAULT_ENV=base exec "$@"\n' >$3/bin/conda; chmod +x $3/bin/conda
END
        cd vendor; mkdir -p nccl/src; printf '#!/bin/sh\nls src\n' >nccl/configure; chmod 755 nccl/configure
        echo code >nccl/src/a.c; ln nccl/src/a.c nccl/src/b.c; ln -s src nccl/lib
        tar --owner=0 --group=0 -czf nccl.tar.gz nccl; tar --owner=0 --group=0 -cJf nccl.tar.xz -C nccl .; rm -r nccl
        gzip -n <../data/samples.csv >samples.csv.gz"#;
    user.run(&format!(
        "set -- {directory} {}; {script}",
        setuptools.display()
    ))
    .success();
}

impl User {
    /// Builds `dockerfile` with the directory `context`.
    #[track_caller]
    pub fn build(&self, options: &str, dockerfile: &str) -> Output {
        self.write("context/Dockerfile", dockerfile);
        self.run(&format!("cd context; pyxis build {options} ."))
    }

    /// What a script prints in a container from `image`, whose name has a colon or is a file's.
    #[track_caller]
    pub fn inside(&self, image: &str, script: &str) -> Vec<String> {
        let user = self.env("SCRIPT", script);
        user.run(&format!("pyxis start {image} sh -ec \"$SCRIPT\""))
            .lines()
    }

    /// The names in the last layer of an image, as `tar` lists them.
    #[track_caller]
    pub fn last_layer(&self, image: &str) -> Vec<String> {
        self.run(&format!(
            "rm -rf copy; skopeo copy -q {image} dir:copy
            tar -tzf copy/$(grep -o '[0-9a-f]\\{{64\\}}' copy/manifest.json | tail -n 1)"
        ))
        .lines()
    }

    #[track_caller]
    pub fn json(&self, command: &str) -> serde_json::Value {
        serde_json::from_str(&self.run(command).success()).unwrap()
    }

    /// The digests of an image's layers, as skopeo reads them.
    #[track_caller]
    pub fn layers(&self, image: &str) -> Vec<String> {
        let manifest = self.json(&format!("skopeo inspect --raw {image}"));
        let layers = manifest["layers"].as_array().unwrap().iter();
        layers
            .map(|layer| layer["digest"].as_str().unwrap().into())
            .collect()
    }

    /// A repository of this user's in the shared registry.
    pub fn repository(&self, name: &str) -> String {
        format!("registry.example/{}/{name}", self.name())
    }
}
