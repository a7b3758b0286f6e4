//go:build linux

package container

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	core "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// defaultCapabilities are containerd's.
var defaultCapabilities = []core.Capability{
	"AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD",
	"NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT",
}

// setCommand applies command, args, env and workingDir.
func (p *Pod) setCommand(process *specs.Process, image *Image, c core.Container) error {
	if len(c.EnvFrom) > 0 {
		return errors.New("envFrom is not supported")
	}
	env := maps.Clone(p.Env)
	expand := func(text string) string {
		for name, value := range env {
			text = strings.ReplaceAll(text, "$("+name+")", value)
		}
		return text
	}
	for _, v := range c.Env {
		if v.ValueFrom == nil {
			env[v.Name] = expand(v.Value)
		} else if _, supplied := env[v.Name]; !supplied {
			return fmt.Errorf("%s has a valueFrom, so it must be in the Pod's Env", v.Name)
		}
	}
	for name, value := range env {
		process.Env = append(process.Env, name+"="+value)
	}

	switch {
	case len(c.Command) > 0:
		process.Args = slices.Concat(c.Command, c.Args)
	case len(c.Args) > 0:
		process.Args = slices.Concat(image.config.Entrypoint, c.Args)
	}
	for i, arg := range process.Args {
		process.Args[i] = expand(arg)
	}
	process.Cwd, process.Terminal = cmp.Or(c.WorkingDir, process.Cwd), false
	return nil
}

// confine applies both security contexts and the memory limit. Seccomp, SELinux and AppArmor
// profiles belong to the node, and are left out.
func confine(spec *specs.Spec, pod core.PodSpec) error {
	outer := ptr.Deref(pod.SecurityContext, core.PodSecurityContext{})
	inner := ptr.Deref(pod.Containers[0].SecurityContext, core.SecurityContext{})
	if pod.HostNetwork || pod.HostPID || pod.HostIPC || ptr.Deref(inner.Privileged, false) {
		return errors.New("privileged containers and the host's namespaces are not supported")
	}

	user := &spec.Process.User
	if uid := cmp.Or(inner.RunAsUser, outer.RunAsUser); uid != nil && uint32(*uid) != user.UID {
		// The image knows no such user, so its group is root.
		*user = specs.User{UID: uint32(*uid)}
	}
	if gid := cmp.Or(inner.RunAsGroup, outer.RunAsGroup); gid != nil {
		user.GID = uint32(*gid)
	}
	if outer.FSGroup != nil {
		user.AdditionalGids = append(user.AdditionalGids, uint32(*outer.FSGroup))
	}
	for _, gid := range outer.SupplementalGroups {
		user.AdditionalGids = append(user.AdditionalGids, uint32(gid))
	}
	if ptr.Deref(cmp.Or(inner.RunAsNonRoot, outer.RunAsNonRoot), false) && user.UID == 0 {
		return errors.New("runAsNonRoot is set, and the user is root")
	}

	// None is ambient or inheritable, so a user other than root keeps only what the file grants.
	granted := capabilities(ptr.Deref(inner.Capabilities, core.Capabilities{}))
	spec.Process.Capabilities = &specs.LinuxCapabilities{Bounding: granted, Permitted: granted, Effective: granted}
	spec.Process.NoNewPrivileges = !ptr.Deref(inner.AllowPrivilegeEscalation, true)
	spec.Process.Rlimits = nil
	spec.Root.Readonly = ptr.Deref(inner.ReadOnlyRootFilesystem, false)

	// Some runtimes open the low ports to all, which would hide a lost capability.
	spec.Linux.Sysctl = map[string]string{"net.ipv4.ip_unprivileged_port_start": "1024"}
	for _, sysctl := range outer.Sysctls {
		spec.Linux.Sysctl[sysctl.Name] = sysctl.Value
	}
	if limit := pod.Containers[0].Resources.Limits.Memory(); !limit.IsZero() {
		spec.Linux.Resources.Memory = &specs.LinuxMemory{Limit: new(limit.Value())}
	}
	return nil
}

func capabilities(c core.Capabilities) (names []string) {
	start := defaultCapabilities
	if slices.Contains(c.Drop, "ALL") {
		start = nil
	}
	for _, capability := range slices.Concat(start, c.Add) {
		if !slices.Contains(c.Drop, capability) {
			names = append(names, "CAP_"+string(capability))
		}
	}
	return names
}

// mount writes the volumes and files under dir, and mounts them.
func (p *Pod) mount(spec *specs.Spec, pod core.PodSpec, dir string) error {
	bind := func(source, destination string, readOnly bool) {
		options := []string{"rbind", "rw"}
		if readOnly {
			options[1] = "ro"
		}
		spec.Mounts = append(spec.Mounts, specs.Mount{Type: "bind", Source: source, Destination: destination, Options: options})
	}
	for i, m := range pod.Containers[0].VolumeMounts {
		at := slices.IndexFunc(pod.Volumes, func(v core.Volume) bool { return v.Name == m.Name })
		if at < 0 {
			return fmt.Errorf("the pod has no volume %s", m.Name)
		}
		volume, source := pod.Volumes[at], filepath.Join(dir, strconv.Itoa(i))
		files, err := p.filesOf(volume)
		if err := errors.Join(err, writeVolume(source, files)); err != nil {
			return err
		}
		bind(filepath.Join(source, m.SubPath), m.MountPath, m.ReadOnly || volume.EmptyDir == nil)
	}
	source := filepath.Join(dir, "files")
	for path := range p.Files {
		bind(filepath.Join(source, path), path, true)
	}
	return writeVolume(source, p.Files)
}

// filesOf returns a volume's files by their paths in it.
func (p *Pod) filesOf(volume core.Volume) (map[string]string, error) {
	var items []core.KeyToPath
	optional := volume.EmptyDir != nil
	if v := volume.ConfigMap; v != nil {
		items, optional = v.Items, ptr.Deref(v.Optional, false)
	} else if v := volume.Secret; v != nil {
		items, optional = v.Items, ptr.Deref(v.Optional, false)
	}
	data, supplied := p.Volumes[volume.Name]
	if !supplied && !optional {
		return nil, fmt.Errorf("%s is not in the Pod's Volumes", volume.Name)
	}
	if len(items) == 0 {
		return data, nil
	}
	files := map[string]string{}
	for _, item := range items {
		if value, found := data[item.Key]; found {
			files[item.Path] = value
		} else if !optional {
			return nil, fmt.Errorf("volume %s has no key %s", volume.Name, item.Key)
		}
	}
	return files, nil
}

// writeVolume sets the kubelet's default modes, whatever the umask.
func writeVolume(dir string, files map[string]string) error {
	err := errors.Join(os.MkdirAll(dir, 0o777), os.Chmod(dir, 0o777))
	for name, text := range files {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644), os.Chmod(path, 0o644))
		for parent := filepath.Dir(path); len(parent) > len(dir); parent = filepath.Dir(parent) {
			err = errors.Join(err, os.Chmod(parent, 0o755))
		}
	}
	return err
}
