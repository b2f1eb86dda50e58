package sandbox

import (
	"strings"
	"time"

	"github.com/countersign/countersign/internal/egress"
)

// Settings are what a built-in backend needs to run blocks in the sandboxes of one profile. They have been checked, and have their defaults.
type Settings struct {
	Profile string
	// Commands maps each language to the command that runs a file of it. OwnLanguages are those that the operator gave.
	Commands     map[string][]string
	OwnLanguages []string
	Env          map[string]string
	// Init is a shell command to run in each new sandbox. MaxTimeout bounds that, and Countersign's own scripts.
	Init       string
	MaxTimeout time.Duration
	// Helpers is the source of the module "functions".
	Helpers  string
	Notebook bool
	// Preload lists the Python modules that may be imported while a block waits.
	Preload []string
	Egress  egress.Policy
	// Memory is the sandbox's limit in bytes, or zero.
	Memory int64
}

// Container is the settings of the Docker backend. Sizes are in bytes.
type Container struct {
	Settings
	// Image is the one that sandboxes are made from. If there are Requirements, it is built from BaseImage with those.
	Image, BaseImage string
	Requirements     []string
	Runtime, GPUs    string
	Unwatched        bool
	CPUs             float64
	Processes        int64
	// OnDisk puts the workspace, the home folder and /tmp on volumes. Those with no size of their own then share the workspace's.
	OnDisk     bool
	Workspace  int64
	Tmp, Home  int64
	MaxFiles   int64
	WorkDir    string
	Mounts     []Mount
	ExtraHosts map[string]string
}

// SharedMemory is the size of /dev/shm.
func (c Container) SharedMemory() int64 { return min(64<<20, c.Memory/16) }

// Mount is a host path that a sandbox can see.
type Mount struct {
	Source   string `toml:"source" json:"source"`
	Target   string `toml:"target" json:"target"`
	Writable bool   `toml:"writable" json:"writable,omitempty"`
}

func (m Mount) String() string {
	if m.Writable {
		return m.Source + " at " + m.Target + " (writable)"
	}
	return m.Source + " at " + m.Target + " (read-only)"
}

// Within reports whether the slash-separated path is dir or lies under it.
func Within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// Pool names a pool of Azure's dynamic sessions, and the one way to sign in to it.
type Pool struct {
	Endpoint string `toml:"endpoint" json:"endpoint"`
	// Egress is the pool's setting, as the operator declares it.
	Egress string `toml:"egress" json:"egress"`

	Credential      string `toml:"credential" json:"-"`
	TenantID        string `toml:"tenant_id" json:"-"`
	ClientID        string `toml:"client_id" json:"-"`
	SecretFile      string `toml:"secret_file" json:"-"`
	CertificateFile string `toml:"certificate_file" json:"-"`
	// Secret is SecretFile's contents: the client secret, or the certificate's password.
	Secret string `toml:"-" json:"-"`
}

// The values of Pool.Egress.
const (
	AzureEgressDisabled = "disabled"
	AzureEgressEnabled  = "enabled"
)

// The values of Pool.Credential.
const (
	AzureCLI               = "azure-cli"
	AzureManagedIdentity   = "managed-identity"
	AzureWorkloadIdentity  = "workload-identity"
	AzureClientSecret      = "client-secret"
	AzureClientCertificate = "client-certificate"
)
