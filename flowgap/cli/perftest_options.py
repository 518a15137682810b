"""The options of perftest that `perf` does not act on, so that a pasted command still parses.

A name that ends in = takes a value.
"""

from collections.abc import Collection

from native.base.console import warn
from native.base.errors import BadInput

# These tune a NIC, its memory or the verbs library, and mean nothing here.
_IDLE = """
    -F --CPU-freq -R --rdma_cm -z --comm_rdma_cm --com_rdma_cm -e --events -P --client
    -x= --gid-index= -i= --ib-port= -I= --inline_size= -Q= --cq-mod= -l= --post_list= -X= --vector=
    -r= --rx-depth= -S= --sl= -T= --tos= --tclass= -f= --margin= -L= --hop_limit= --pkey_index=
    --recv_post_list= --force-link= --bind_source_ip= --ipv6-addr --dlid= --dont_xchg_versions
    --perform_warm_up --wait_destroy= --use-srq --no_lock --use-null-mr --odp --use_hugepages
    --mr_per_qp --mmap= --mmap-offset= --use_old_post_send --disable_pcie_relaxed --cqe_poll=
    --disable_dynamic_polling --tph_mem= --cpu_id= --ph= --no_enhanced_reorder --no_ddp
    --use_cuda= --use_cuda_bus_id= --use_cuda_dmabuf --use_cuda_pcie_mapping --cuda_mem_type=
    --use_data_direct --gpu_touch= --use_rocm= --use_rocm_dmabuf --use_neuron= --use_neuron_dmabuf
    --use_hl= --use_mlu= --use_mlu_dmabuf --use_opencl= --opencl_platform_id= --use_ib_dm_dmabuf=
    --inline_recv=
""".split()  # noqa: SIM905
# These would change the traffic or the report.
_MISSED = """
    --rate_limit= --rate_units= --rate_limit_type= --burst_size= --typical_pkt_size= --latency_gap=
    --write_with_imm --send_with_imm --flow_label= --congest_type= --use_ooo --payload_file_path=
    --data_validation --data_validation_debug --cpu_util --report-both --report-per-port
    -C --report-cycles -H --report-histogram --report-histogrm -U --report-unsorted
    -W= --report-counters=
""".split()  # noqa: SIM905
# These ask for another test: atomics, multicast, two ports, other transports or raw Ethernet.
_REFUSED = """
    -A= --atomic_type= -g --mcg -M= --MGID= -O --dualport --connectionless --unsolicited_write
    --log_dci_streams= --log_active_dci_streams= --sig_offload --aes_xts --encrypt_on_tx
    --sig_before --aes_block_size= --kek_path= --credentials_path= --data_enc_keys_number=
    --data_enc_key_app_path= -B= --source_mac= -E= --dest_mac= -J= --dest_ip= -j= --source_ip=
    -K= --dest_port= -k= --source_port= -Y= --ethertype= -v --mac_fwd -G --use_rss --tcp
    --local_mac= --remote_mac= --local_ip= --remote_ip= --local_port= --remote_port= --raw_ipv6
    --promiscuous --sniffer --raw_mcast --flows= --flows_burst= --reply_every= --vlan_en --vlan_pcp=
""".split()  # noqa: SIM905

FLAGS = [name for name in _IDLE + _MISSED if not name.endswith("=")]
OPTIONS = [name[:-1] for name in _IDLE + _MISSED if name.endswith("=")]


def screened(words: list[str], known: Collection[str]) -> list[str]:
    """With long options spelt out, as getopt_long takes any start that fits only one."""
    refused, missed = ({name.rstrip("=") for name in names} for names in (_REFUSED, _MISSED))
    names, spelt = {*known, *refused}, []
    for word in words:
        name, equals, value = word.partition("=")
        if word.startswith("--") and name not in names:
            fitting = [each for each in names if each.startswith(name)]
            name = fitting[0] if len(fitting) == 1 else name
        spelt.append(name + equals + value)
        option = name if name.startswith("--") else name[:2]
        if option in refused:
            raise BadInput(f"{option} asks for a test that `flowgap perf` lacks; try `flowgap vm`")
        if option in missed:
            warn(f"{option} has no effect here; `flowgap vm` runs the real perftest")
    return spelt
