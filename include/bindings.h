/* What bindgen reads: Slurm's headers where they are installed, else the same ABI. */
#include <stdint.h>

#if __has_include(<slurm/spank.h>)
#include <slurm/spank.h>
#define PYXIS_HEADER_RELEASE SLURM_VERSION_NUMBER
#else
#include "spank_abi.h"
#define PYXIS_HEADER_RELEASE 0
#endif

enum { pyxis_header_release = PYXIS_HEADER_RELEASE };
