package docker

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/mount"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/egress"
	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/sandbox/support"
)

// The sandbox's writable folders.
const (
	workspaceDir = "/workspace"
	homeDir      = "/home/sandbox"
	scriptsDir   = "/.countersign/run"
)

const (
	hostname = "sandbox"
	nobody   = 65534
)

// user returns the user that runs the code. That is nobody, unless the workspace is a host folder and the worker is
// not root. Then it is the worker's own user, so that the operator can read and remove what is left there.
func user(spec backends.Spec, engine abilities) (uid, gid int) {
	if spec.WorkDir == "" || os.Getuid() == 0 {
		return nobody, nobody
	} else if engine.has("rootless") { // which knows its own user as 0
		return 0, 0
	}
	return os.Getuid(), os.Getgid()
}

// lockedDown returns the settings of a container that runs a command as nobody, and can reach and write nothing, within the profile's limits.
func (b *backend) lockedDown(imageID string, command []string) (*container.Config, *container.HostConfig) {
	p := b.profile
	config := &container.Config{
		Image:       imageID,
		Entrypoint:  command,
		User:        fmt.Sprintf("%d:%d", nobody, nobody),
		WorkingDir:  "/",
		Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
		// The guest ignores SIGTERM, since a block could send it. With SIGKILL, an engine that is stopping does not
		// wait for it.
		StopSignal: "SIGKILL",
	}
	return config, &container.HostConfig{
		NetworkMode:    "none",
		ReadonlyRootfs: true,
		CapDrop:        []string{"ALL"},
		SecurityOpt:    []string{"no-new-privileges"},
		IpcMode:        container.IPCModePrivate,
		Init:           new(false),
		AutoRemove:     true,
		Runtime:        p.Runtime,
		// Any other driver would store what crosses the guest's stdout, files included.
		LogConfig: container.LogConfig{Type: "none"},
		ShmSize:   p.SharedMemory(),
		Resources: container.Resources{
			Memory: p.Memory, MemorySwap: p.Memory, PidsLimit: &p.Processes,
			// A quota, since the engine refuses NanoCPUs above the machine's count.
			CPUPeriod: 100_000, CPUQuota: int64(p.CPUs * 100_000),
			Ulimits: []*container.Ulimit{{Name: "core"}},
		},
	}
}

// containerConfig returns a sandbox's settings, which with lockedDown's hold all of its isolation.
func (b *backend) containerConfig(spec backends.Spec, guestVolume string, imageVolumes []string, engine abilities) (*container.Config, *container.HostConfig) {
	p := b.profile
	uid, gid := user(spec, engine)
	tmpfs := func(bytes int64) string {
		// Without nr_inodes, empty files would get past size.
		return fmt.Sprintf("rw,exec,nosuid,nodev,size=%d,nr_inodes=%d,uid=%d,gid=%d,mode=755", bytes, p.MaxFiles, uid, gid)
	}
	config, host := b.lockedDown(spec.ImageID, []string{guestPath, "-lease", b.options.Lease.String()})
	config.User, config.Hostname = fmt.Sprintf("%d:%d", uid, gid), hostname
	// Without StdinOnce, the guest's input outlives each worker that attaches.
	config.OpenStdin = true
	// With its own name in /etc/hosts, a block has no innocent reason to ask the resolver for it.
	host.ExtraHosts = []string{hostname + ":127.0.0.1"}
	host.DNS, host.DNSSearch = []string{protocol.ResolverIP}, []string{"."}
	host.Tmpfs = map[string]string{scriptsDir: tmpfs(2<<20 + outcome.MaxDisplayBytes)}
	host.Mounts = []mount.Mount{guestMount(guestVolume, true)}
	host.DeviceRequests = gpuRequests(p.GPUs)
	if b.hasBytecodeVolume(spec.ImageID) {
		host.Mounts = append(host.Mounts, bytecodeVolume(spec.ImageID, true))
	}
	if !p.Unwatched {
		host.SecurityOpt = append(host.SecurityOpt, "seccomp="+seccompProfile())
		host.Sysctls = map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"} // for the guest's resolver
	}
	for _, folder := range b.ownFolders(spec) {
		if p.OnDisk {
			host.Mounts = append(host.Mounts, b.volume(folder.path, false))
		} else {
			host.Tmpfs[folder.path] = tmpfs(folder.size)
		}
	}
	for _, target := range imageVolumes {
		host.Mounts = append(host.Mounts, b.volume(target, true))
	}
	if spec.WorkDir != "" {
		host.Mounts = append(host.Mounts, bind(spec.WorkDir, workspaceDir, true))
		if engine.has("userns") { // a remapped user could not write the folder, nor the operator remove what it left
			host.UsernsMode = "host"
		}
	}
	for _, m := range p.Mounts {
		host.Mounts = append(host.Mounts, bind(m.Source, m.Target, m.Writable))
	}
	for _, name := range slices.Sorted(maps.Keys(p.ExtraHosts)) {
		// The guest's resolver answers for a name that can be reached.
		if !slices.ContainsFunc(p.Egress.Reachable(), func(r egress.Rule) bool {
			return p.Egress.Allows(egress.Destination{Host: strings.ToLower(name), Port: r.Port})
		}) {
			host.ExtraHosts = append(host.ExtraHosts, name+":"+p.ExtraHosts[name])
		}
	}
	return config, host
}

// bind leaves out mounts below the source, which older engines would not make read-only.
func bind(source, target string, writable bool) mount.Mount {
	return mount.Mount{Type: mount.TypeBind, Source: source, Target: target, ReadOnly: !writable, BindOptions: &mount.BindOptions{NonRecursive: true}}
}

func gpuRequests(gpus string) []container.DeviceRequest {
	if gpus == "" {
		return nil
	}
	request := container.DeviceRequest{Capabilities: [][]string{{"gpu"}}, Count: -1}
	if ids, ok := strings.CutPrefix(gpus, "device="); ok {
		request.Count = 0
		request.DeviceIDs = strings.Split(ids, ",")
	} else if count, err := strconv.Atoi(gpus); err == nil {
		request.Count = count
	}
	return []container.DeviceRequest{request}
}

// guestSetup returns the description of the container that is sent to the guest.
func (b *backend) guestSetup(spec backends.Spec, info image.InspectResponse) protocol.Setup {
	p := b.profile
	setup := protocol.Setup{
		Workspace: workspaceDir, Home: homeDir, Scripts: scriptsDir,
		Writable: []string{workspaceDir, scriptsDir, homeDir, "/tmp", "/dev/shm"},
		Watch:    !p.Unwatched, Shared: spec.WorkDir != "",
		Env: map[string]string{
			"HOME": homeDir, "USER": "sandbox", "PATH": "$PATH:" + homeDir + "/.local/bin",
			"PIP_BREAK_SYSTEM_PACKAGES": "1",
			// Numeric libraries count the host's cores, and each thread takes a process slot.
			"OMP_NUM_THREADS": strconv.Itoa(max(int(p.CPUs), 1)),
		},
	}
	for _, m := range p.Mounts {
		if m.Writable {
			setup.Writable = append(setup.Writable, m.Target)
		}
	}
	volumes := b.imageVolumes(spec, info)
	setup.Writable, setup.Limits = append(setup.Writable, volumes...), b.limits(spec, volumes)
	if b.hasBytecodeVolume(spec.ImageID) {
		setup.Env["SANDBOX_BYTECODE"] = bytecodeDir
	}
	addEgress(&setup, p.Egress)
	return setup
}

// addEgress tells the guest what may be reached, and tells programs how.
func addEgress(setup *protocol.Setup, policy egress.Policy) {
	setup.Names, setup.Forwards, setup.TrustsImage = slices.Collect(maps.Keys(policy.Hosts)), map[string]string{}, len(policy.Rules) > 0
	for _, rule := range policy.Reachable() {
		if rule.Wildcard {
			rule.Host = "." + rule.Host
		}
		setup.Destinations = append(setup.Destinations, rule.String())
	}
	if len(policy.Rules) == 0 {
		maps.Copy(setup.Env, support.Offline())
	}
	if len(setup.Destinations) == 0 {
		return
	}
	direct := []string{"localhost", "127.0.0.1", "127.0.0.0/8", "0.0.0.0", "::1", hostname}
	for i, s := range policy.Services {
		address := fmt.Sprintf("127.0.54.%d:5432", i+1)
		if setup.Env[s.Describe().Variable] = s.InsideURL(address); s.IsDatabase() {
			setup.Forwards[address] = s.Destination().String()
			continue
		} else if setup.Watch { // which takes the connection to the proxy, and saves the round trip of a CONNECT
			direct = append(direct, s.Destination().Host)
		}
		for name := range strings.FieldsSeq("SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS PIP_CERT AWS_CA_BUNDLE") {
			setup.Env[name] = scriptsDir + "/" + protocol.TrustFile
		}
	}
	proxyEnv := map[string]string{
		"http_proxy":  "http://" + protocol.ProxyAddress,
		"https_proxy": "http://" + protocol.ProxyAddress,
		"no_proxy":    strings.Join(direct, ","),
	}
	for name, value := range proxyEnv {
		setup.Env[name], setup.Env[strings.ToUpper(name)] = value, value
	}
}
